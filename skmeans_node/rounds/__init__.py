"""How sites ask a question together and add up their answers. Nothing here touches a socket, a clock or a file."""
