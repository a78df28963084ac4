"""Lock files: all that decides a model's answers, written down and rebuilt."""
