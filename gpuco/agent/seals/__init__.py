"""What a root agent does with its lab's key: it seals jobs, code and requests, and checks them and their users."""
