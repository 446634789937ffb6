"""Who is who: a site's key, and the roster that pins every site's certificate."""
