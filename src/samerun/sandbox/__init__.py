"""A page that shows samerun at work, built from real runs."""
