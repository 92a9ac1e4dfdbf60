"""What a call costs, beside DBOS and a bare DRF view. Everything runs on loopback."""
