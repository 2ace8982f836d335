# The development environment, whose uv the later steps use.
make setup
