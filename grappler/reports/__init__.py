"""What an optimization did: as data, and as HTML that needs no network and no script."""
