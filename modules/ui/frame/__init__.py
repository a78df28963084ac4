"""What stands around the tabs: the list of chats, the top bar and the drawer."""
