from skmeans_node.cli.main import main

main()
