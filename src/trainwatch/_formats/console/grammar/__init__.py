"""What one line says, whatever came before it."""
