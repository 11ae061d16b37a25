"""The parts of `gdspipe.torch.Loader`: what is in the folder, who reads what, decoding, and making batches."""
