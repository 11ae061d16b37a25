"""The GPU engine: KvikIO reads, cuDF and our own text kernels decode, cuDF encodes. Only GPU workers import it."""
