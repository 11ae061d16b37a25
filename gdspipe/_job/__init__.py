"""A run, stage by stage: survey, plan, fit, read and commit."""
