from overnight_host.main import main

main()
