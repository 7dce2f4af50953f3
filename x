#!/bin/sh
# The one script for every chore: ./x --help
cd "$(dirname "$0")" && exec cargo run --quiet --locked --package xtask -- "$@"
