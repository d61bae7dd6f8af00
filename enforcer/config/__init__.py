"""What profiles and the administrator's policy may say."""
