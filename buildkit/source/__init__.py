"""Getting a project's source: recipes, git, archives, the projects of a repository, and the snapshot."""
