"""The checkpoint store. It works alone, and reading or tidying a store does not import torch."""
