"""One folder for each forge, package ecosystem or model provider."""
