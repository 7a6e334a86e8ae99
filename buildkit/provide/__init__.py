"""Getting what a build needs beside its source: toolkits, compilers, build tools and dependencies."""
