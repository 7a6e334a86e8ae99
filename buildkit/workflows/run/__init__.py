"""`run` and `env`: a program gets the planned toolchain, and hands its compiles to the compile service."""
