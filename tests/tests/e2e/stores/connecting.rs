//! The ways to name a PostgreSQL database, against a real one.

use towline_tests::{
    Authority,
    postgres::{PASSWORD, Postgres},
};

use super::*;

fn with_url(url: &str) -> Options {
    Options::new().args(["--database-url", url])
}

#[tokio::test]
async fn urls_pairs_and_variables_reach_the_database_and_no_message_has_the_password() -> Result<()>
{
    let postgres = Postgres::start().await?;
    let broker = postgres.broker(Options::new()).await?;
    let port = postgres.address().port();
    broker.client()?.apply(unplaced("app", "1")).await?;
    assert!(!std::fs::exists(broker.file("towline.db"))?);

    let down = towline_tests::Port::reserve()?;
    let from_variables = Options::new()
        .without("--database-url")
        .env("TOWLINE_DATABASE_URL", "postgresql://127.0.0.1");
    for options in [
        with_url(&format!(
            "host=127.0.0.1 port={port} user=towline password='{PASSWORD}' sslmode=disable"
        )),
        with_url(&format!(
            "postgresql://towline:{PASSWORD}@{down},localhost:{port}/towline?sslmode=allow"
        )),
        from_variables
            .env("PGPORT", port)
            .env("PGUSER", "towline")
            .env("PGPASSWORD", PASSWORD),
    ] {
        broker.set_options(options);
        broker.restart().await?;
        assert_eq!(broker.client()?.work_names().await?, ["app"]);
    }

    broker.kill();
    for (url, words) in [
        (
            postgres.url().replace(PASSWORD, &format!("{PASSWORD}x")),
            "password authentication failed",
        ),
        (
            postgres.url().replace(PASSWORD, &format!("a/{PASSWORD}")),
            "%2F",
        ),
        (format!("{}x", postgres.url()), "does not exist"),
        (
            format!("{}?sslmode=require", postgres.url()),
            "does not support TLS",
        ),
        (
            Postgres::url_at(down.address()),
            "cannot connect to PostgreSQL",
        ),
    ] {
        broker.set_options(with_url(&url));
        refuses(&broker, words).await?;
    }
    assert!(!broker.logs().contains(PASSWORD));
    Ok(())
}

#[tokio::test]
async fn each_sslmode_checks_what_it_promises_and_a_client_certificate_logs_in() -> Result<()> {
    let authority = Authority::new("database")?;
    let folder = Folder::new("tls")?;
    let server = authority.server()?;
    let client = authority.client("towline", None)?;
    let files = [
        ("server.crt", &*server.certificate),
        ("server.key", &server.key),
        ("ca.crt", &authority.pem()),
    ];
    let access = "hostssl all towline 127.0.0.1/32 cert";
    let postgres = Postgres::start_with("ssl = on\nssl_ca_file = 'ca.crt'", access, &files).await?;
    let ours = folder.write("ours", authority.pem())?;
    let other = folder.write("other", Authority::new("other")?.pem())?;
    let identity = format!(
        "sslcert={} sslkey={}",
        folder.write("crt", &client.certificate)?,
        folder.write("key", &client.key)?
    );

    let broker = postgres.prepare_broker(Options::new())?;
    let aim = |more: String| {
        let port = postgres.address().port();
        broker.set_options(with_url(&format!(
            "hostaddr=127.0.0.1 port={port} user=towline {more}"
        )));
    };
    for accepted in [
        "sslmode=allow".into(),
        "sslmode=prefer".into(),
        "sslmode=require".into(),
        format!("sslmode=verify-ca sslrootcert={ours} host=other.example"),
        format!("sslmode=verify-full sslrootcert={ours} host=localhost"),
    ] {
        aim(format!("{accepted} {identity}"));
        broker.restart().await.context(accepted)?;
    }
    broker.kill();
    for (refused, words) in [
        (format!("{identity} sslmode=disable"), "no encryption"),
        (
            format!("{identity} sslmode=require sslrootcert={other}"),
            "UnknownIssuer",
        ),
        (format!("{identity} sslmode=verify-full"), "UnknownIssuer"),
        (
            format!("{identity} sslmode=verify-full sslrootcert={ours} host=other.example"),
            "not valid for name",
        ),
        (
            format!("{identity} sslmode=verify-ca sslrootcert={ours}.absent"),
            "ours.absent",
        ),
        ("sslmode=require".into(), "client certificate"),
    ] {
        aim(refused);
        refuses(&broker, words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_server_that_is_not_on_loopback_is_verified_by_default() -> Result<()> {
    let authority = Authority::new("database")?;
    let server = authority.server()?;
    let files = [
        ("server.crt", &*server.certificate),
        ("server.key", &server.key),
    ];
    let access = "host all towline 127.0.0.1/32 scram-sha-256";
    let (with_tls, without_tls) = tokio::try_join!(
        Postgres::start_with("ssl = on", access, &files),
        Postgres::start()
    )?;
    let folder = Folder::new("tls")?;
    let roots = folder.write("roots", authority.pem())?;
    // This address is not a loopback one, and still leads to the test's own server.
    let remote = |postgres: &Postgres, more: &str| {
        let port = postgres.address().port();
        with_url(&format!(
            "host=localhost hostaddr=0.0.0.0 port={port} user=towline password={PASSWORD} {more}"
        ))
    };

    let broker = with_tls.prepare_broker(Options::new())?;
    for (options, words) in [
        (remote(&without_tls, ""), "does not support TLS"),
        (remote(&without_tls, ""), "sslmode=disable"),
        (remote(&with_tls, ""), "UnknownIssuer"),
        (remote(&with_tls, "ssl=true"), "sslrootcert=FILE"),
        (
            remote(
                &with_tls,
                &format!("sslrootcert={roots} host=other.example"),
            ),
            "not valid for name",
        ),
    ] {
        broker.set_options(options);
        refuses(&broker, words).await?;
    }
    for options in [
        with_url(&with_tls.url()),
        remote(&with_tls, &format!("sslrootcert={roots}")),
        remote(&with_tls, "").env("PGSSLROOTCERT", &roots),
        remote(&with_tls, "sslmode=require"),
        remote(&with_tls, "").env("PGSSLMODE", "disable"),
    ] {
        broker.set_options(options);
        broker.restart().await?;
    }
    Ok(())
}
