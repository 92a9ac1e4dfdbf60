import sys

from fcaudit.installation import ServerNotInstalled

if __name__ == "__main__":
    try:
        from fcaudit.cli import main
    except ServerNotInstalled as missing:
        sys.exit(str(missing))
    main()
