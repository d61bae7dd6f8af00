"""One folder for each forge, package ecosystem or kind of API. `registry` lists them."""
