"""Networks and fast ways to run them, on torch and timm alone."""
