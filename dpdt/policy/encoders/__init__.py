"""From sentences and pictures to vectors."""
