"""Pictures made from a run's footage: the plate, the subject's matte and the clean plate."""
