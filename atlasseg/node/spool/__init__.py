"""What has been received, and how far each series has come. All of it survives a kill."""
