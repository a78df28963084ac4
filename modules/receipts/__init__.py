"""What made each reply, recorded so that it can be made again."""
