"""From sentences and images to vectors."""
