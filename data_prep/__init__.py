"""What makes stores: format readers, experts and collection."""
