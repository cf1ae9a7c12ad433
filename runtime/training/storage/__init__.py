"""What a run keeps on disk. Its progress and weights go in; a folder that it can resume from comes out."""
