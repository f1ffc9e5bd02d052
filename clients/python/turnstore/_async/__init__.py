"""The client. `npm run generate` derives the blocking one from the asyncio one, word for word."""
