"""Components for MMDetection."""
