"""What detection and classification share, on MMEngine alone."""
