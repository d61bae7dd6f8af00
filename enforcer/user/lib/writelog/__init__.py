"""Where and when a user's runs could write, so that what they left can be told from the user's."""
