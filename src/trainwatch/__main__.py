from trainwatch._cli import main

main()
