"""What a trained or imported network needs to become a bundle. Nothing that serves imports this package."""
