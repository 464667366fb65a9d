"""`routelet lab`: a lab that stays up in a process of its own, and the commands that talk to it."""
