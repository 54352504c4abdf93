"""The mathematics of every defense, on torch alone. A certificate can be audited from here."""
