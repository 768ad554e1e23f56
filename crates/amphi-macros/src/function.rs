//! Turns a function into one that returns its definition.

use proc_macro2::{TokenStream, TokenTree};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::{
    Attribute, Error, Expr, ExprLit, FnArg, Ident, ItemFn, Lit, LitStr, Pat, PatType, PathSegment,
    Result, ReturnType, Type, ext::IdentExt, spanned::Spanned,
};

use crate::options::{Kind, Options};

/// The types that come from the call without being marked.
const FROM_CONTEXT: [&str; 6] = ["Context", "Flow", "State", "Principal", "Headers", "Catalog"];

#[derive(Default)]
struct Parameters {
    /// The parameters of the handler, but for the arguments.
    from_context: Vec<TokenStream>,
    /// The fields of the struct of arguments.
    fields: Vec<TokenStream>,
    names: Vec<Ident>,
    /// The type of an `Args<T>` parameter.
    whole: Option<Type>,
    /// What the function is called with.
    passed: Vec<TokenStream>,
    headers: Vec<TokenStream>,
}

pub(crate) fn expand(kind: Kind, options: Options, mut function: ItemFn) -> Result<TokenStream> {
    if !function.sig.generics.params.is_empty() {
        return Err(Error::new_spanned(
            &function.sig.generics,
            format!("a {kind} cannot be generic; name its types"),
        ));
    }
    let mut parameters = Parameters::default();
    for input in &mut function.sig.inputs {
        match input {
            FnArg::Typed(parameter) => parameters.add(kind, parameter)?,
            FnArg::Receiver(receiver) => {
                return Err(Error::new_spanned(
                    receiver,
                    format!("a {kind} is a free function; take `State<T>` for `self`"),
                ));
            }
        }
    }
    parameters.check(&options)?;
    let Parameters { from_context, fields, whole, passed, headers, .. } = parameters;

    let (outer, inner) =
        std::mem::take(&mut function.attrs).into_iter().partition(|it| it.path().is_ident("doc"));
    let (docs, name): (Vec<Attribute>, _) = (outer, function.sig.ident.clone());
    let visibility = std::mem::replace(&mut function.vis, syn::Visibility::Inherited);
    function.attrs = inner;

    let (arguments, declaration) = match whole {
        Some(whole) => (quote!(__arguments: #whole), quote!()),
        None if fields.is_empty() => (quote!(), quote!()),
        None => (
            quote!(__arguments: __Arguments),
            quote! {
                #[derive(::amphi::serde::Deserialize, ::amphi::schemars::JsonSchema)]
                #[serde(crate = "::amphi::serde")]
                #[schemars(crate = "::amphi::schemars")]
                struct __Arguments { #(#fields,)* }
            },
        ),
    };
    let mut call = quote!(#name(#(#passed),*));
    if function.sig.asyncness.is_none() {
        call = quote!(::amphi::__private::blocking(move || #call));
    }
    let span = match &function.sig.output {
        ReturnType::Type(_, output) => output.span(),
        ReturnType::Default => name.span(),
    };
    let listed = options
        .name
        .map_or_else(|| name.unraw().to_string().into_token_stream(), ToTokens::into_token_stream);
    let (definition, uri, calls) = (kind.definition(), options.uri.iter(), options.calls);
    let new = quote_spanned!(span=> #definition::new(#(#uri,)* #listed, |#(#from_context,)* #arguments| #call));
    let description = description(&docs).into_iter();
    let detaches = (kind == Kind::Tool && detaches(function.block.to_token_stream()))
        .then(|| quote!(.detaches()));
    Ok(quote! {
        #(#docs)*
        #visibility fn #name() -> #definition {
            #function
            #declaration
            #new #(.description(#description))* #detaches #(#headers)* #(#calls)*
        }
    })
}

impl Parameters {
    fn add(&mut self, kind: Kind, parameter: &mut PatType) -> Result<()> {
        let (attributes, declared) = (std::mem::take(&mut parameter.attrs), &*parameter.ty);
        let last = match declared {
            Type::Path(path) => path.path.segments.last().and_then(known_name).unwrap_or_default(),
            Type::Reference(_) => {
                return Err(Error::new_spanned(
                    declared,
                    "take this by value: `String` for `&str`, `Context` for `&Context`",
                ));
            }
            _ => String::new(),
        };
        if FROM_CONTEXT.contains(&&*last)
            || attributes.iter().any(|it| it.path().is_ident("context"))
        {
            let name = format_ident!("__context_{}", self.from_context.len());
            self.from_context.push(quote!(#name: #declared));
            self.passed.push(quote!(#name));
            return Ok(());
        }
        if self.whole.is_some() || (last == "Args" && !self.fields.is_empty()) {
            return Err(Error::new_spanned(
                parameter,
                "`Args<T>` is all of the arguments; move the others into `T`",
            ));
        }
        if last == "Args" {
            self.whole = Some(declared.clone());
            self.passed.push(quote!(__arguments));
            return Ok(());
        }
        let Pat::Ident(pattern) = &*parameter.pat else {
            return Err(Error::new_spanned(
                &parameter.pat,
                "give this argument a plain name, which clients will see",
            ));
        };
        let name = &pattern.ident;
        let (headers, kept): (Vec<_>, Vec<_>) =
            attributes.into_iter().partition(|it| it.path().is_ident("header"));
        for header in headers {
            if kind != Kind::Tool {
                return Err(Error::new_spanned(
                    header,
                    "only a tool's arguments can go in headers",
                ));
            }
            let (argument, header) = (name.unraw().to_string(), header.parse_args::<LitStr>()?);
            self.headers.push(quote!(.header(#argument, #header)));
        }
        self.fields.push(quote!(#(#kept)* #name: #declared));
        self.passed.push(quote!(__arguments.#name));
        self.names.push(name.unraw());
        Ok(())
    }

    /// Each argument of a resource must be a variable of its URI.
    fn check(&self, options: &Options) -> Result<()> {
        let Some(uri) = options.uri.as_ref().map(LitStr::value) else { return Ok(()) };
        let expressions = uri.split('{').skip(1).filter_map(|part| Some(part.split_once('}')?.0));
        let variables: Vec<_> = expressions
            .flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_'))
            .collect();
        let is_renamed = self.fields.iter().any(|field| field.to_string().contains("rename"));
        match self.names.iter().find(|name| !is_renamed && !variables.iter().any(|it| *name == it))
        {
            Some(name) => Err(Error::new(
                name.span(),
                format!("put `{{{name}}}` in the URI, or remove this argument"),
            )),
            None => Ok(()),
        }
    }
}

/// The name by which a type may be one of amphi's. A `State` or `Args` with no `<T>` is the user's.
fn known_name(last: &PathSegment) -> Option<String> {
    let name = last.ident.to_string();
    (matches!(&*name, "State" | "Args") != last.arguments.is_none()).then_some(name)
}

/// The doc comment, with the lines of each paragraph as they were written.
fn description(docs: &[Attribute]) -> Option<String> {
    let lines = docs.iter().filter_map(|attribute| {
        match &attribute.meta.require_name_value().ok()?.value {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text.value()),
            _ => None,
        }
    });
    let lines: Vec<_> =
        lines.map(|line| line.strip_prefix(' ').unwrap_or(&line).trim_end().to_owned()).collect();
    Some(lines.join("\n").trim().to_owned()).filter(|text| !text.is_empty())
}

/// Whether `.detach().await` is anywhere in `tokens`.
fn detaches(tokens: TokenStream) -> bool {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let is =
        |token: &TokenTree, word: &str| matches!(token, TokenTree::Ident(ident) if ident == word);
    tokens.windows(4).any(|run| is(&run[0], "detach") && is(&run[3], "await"))
        || tokens
            .into_iter()
            .any(|token| matches!(token, TokenTree::Group(group) if detaches(group.stream())))
}
