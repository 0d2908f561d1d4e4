"""What the package knows of arrays and their libraries, apart from any mathematics."""
