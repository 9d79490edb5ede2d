"""Judge runs by the samples that they train on, in whatever order."""
