"""The ways to fit a model. Every site runs the same coroutines; nothing here touches a socket, a clock or a file."""
