"""The public functions and classes, which `gdspipe` exports."""
