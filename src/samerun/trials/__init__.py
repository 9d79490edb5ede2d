"""The runs that a check is made of: a control, the points that it offers, and resumes from them."""
