"""What a root agent does with its lab's key: it seals jobs, code and requests, and checks them and their users.

Whoever takes over the account that runs a lab's Ray:

- cannot run a command, a variable or code of their own as a user. They cannot read an environment, code, standard
  input, a log, a notification's line, or a secret that gpuco recognises in a command.
- can read masked commands, directories, names, parameters and metrics, a job's paths that a node lacks, and checksums
  of the files that its command names.
- can cancel, hold or lose the lab's jobs, delete their logs, and lie about states, results and accounts.
- can run a job again, also an old one, out of turn or past the lab's limits. They can leave out its later edits, or
  give it an edit or later code that its user meant for another job. They can send a notification again, with any text
  in its variables.
"""
