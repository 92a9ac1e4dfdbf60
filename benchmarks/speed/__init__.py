"""What a call costs, beside a bare DRF view and IBM's ContextForge. Everything runs on loopback."""
