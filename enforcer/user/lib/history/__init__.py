"""An agent's history: what is kept between runs, brought in from the host, and taken out."""
