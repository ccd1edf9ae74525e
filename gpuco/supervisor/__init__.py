"""The launcher, and the supervisor that it forks for each job. Both are small, and neither needs the agent."""
