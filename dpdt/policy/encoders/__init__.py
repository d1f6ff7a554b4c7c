"""These encoders turn sentences and images into vectors."""
