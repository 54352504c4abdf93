from mmpatchcert.cli.main import main

main()
