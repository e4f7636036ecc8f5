"""What every layer above shares. It knows no service."""
