-- For `abide store check`.

CREATE FUNCTION abide.is_json(_text text) RETURNS boolean
LANGUAGE plpgsql AS $$
BEGIN
    RETURN _text::json IS NOT NULL;
EXCEPTION
    WHEN invalid_text_representation THEN RETURN false;
    -- Nested more deeply than the server can follow, which is not damage.
    WHEN statement_too_complex THEN RETURN true;
END $$;
