"""One folder for each forge, package ecosystem, agent or kind of API. `registry` lists them."""
