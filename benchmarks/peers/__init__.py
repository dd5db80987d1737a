"""The same models as a competent user would write them by hand. None of this imports trialwise."""
